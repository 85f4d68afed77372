<?xml version="1.0" encoding="UTF-8"?>
<!-- `make java` builds the native libraries, gathers them in ${treadle.build}/resources, and then runs Maven. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>org.treadle</groupId>
  <artifactId>treadle</artifactId>
  <version>0.2.0</version>
  <name>Treadle</name>
  <description>Runs traced models on a CPU, a GPU or an XLA device</description>

  <properties>
    <treadle.build>${project.basedir}/../../build/java</treadle.build>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- Maven Central's; debian-settings.xml names Debian's. -->
    <surefire.version>2.22.2</surefire.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter-engine</artifactId>
      <version>5.9.2</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <directory>${treadle.build}</directory>
    <finalName>treadle</finalName>
    <resources>
      <resource>
        <directory>${treadle.build}/resources</directory>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.10.1</version>
        <configuration>
          <showWarnings>true</showWarnings>
          <compilerArgs>
            <arg>-Xlint:all,-path</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>${surefire.version}</version>
        <configuration>
          <argLine>-Xcheck:jni -Xmx256m</argLine>
          <failIfNoTests>true</failIfNoTests>
          <trimStackTrace>false</trimStackTrace>
          <workingDirectory>${treadle.build}</workingDirectory>
          <systemPropertyVariables>
            <treadle.version>${project.version}</treadle.version>
          </systemPropertyVariables>
          <environmentVariables>
            <TREADLE_CACHE_DIR>${treadle.build}/cache</TREADLE_CACHE_DIR>
          </environmentVariables>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.3.0</version>
        <configuration>
          <archive>
            <manifestEntries>
              <Automatic-Module-Name>org.treadle</Automatic-Module-Name>
            </manifestEntries>
          </archive>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-install-plugin</artifactId>
        <version>3.1.0</version>
      </plugin>
    </plugins>
  </build>
</project>
